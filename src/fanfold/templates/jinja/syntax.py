"""Where the native language's marks differ from Jinja's."""

COMMENT = "{# "  # with the space, so that a script's ${#name} starts none
