"""The web pages: views that call `api`, and templates that escape all they are given."""
