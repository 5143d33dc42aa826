"""The state store: a copy of each run, commit by commit, from which another machine can go on."""
