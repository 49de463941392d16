"""``python -m tfx_passes``."""

from tfx_passes.cli.main import main

if __name__ == "__main__":
    main()
