import sys

from cfg_guidance.cli import main

sys.exit(main())
