import sys

from exprgrad.cli import main

sys.exit(main())
