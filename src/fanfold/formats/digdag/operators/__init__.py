"""One module for each family of operators. Each lowers an `Operator`, and none imports the module that calls it."""
