"""Kestra's runnable tasks: each maps its properties to a step without effects, or to one of Fanfold's tasks."""
