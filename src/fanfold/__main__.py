"""The `fanfold` command."""

import gc


def main() -> None:
    # Imports make many objects that live for ever, and items make many that die at once without any collection.
    gc.disable()
    from fanfold import cli

    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()
    try:
        cli.main()
    finally:
        gc.freeze()  # or the interpreter searches all objects for cycles as it exits


if __name__ == "__main__":
    main()
