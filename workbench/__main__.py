"""``python -m workbench``, which is also what torchrun starts."""

import sys

from workbench.cli import main

if __name__ == "__main__":
    sys.exit(main())
