"""`python -m tensorspan`."""

from tensorspan.cli import main

raise SystemExit(main())
