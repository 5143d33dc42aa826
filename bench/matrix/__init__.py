"""The cells of the `matrix` group: their inputs, their Fanfold jobs and their floors."""
