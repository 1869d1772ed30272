"""`python -m mos_pipeline`, the same as `mos-pipeline`."""

from mos_pipeline.cli import main

if __name__ == "__main__":
    main()
