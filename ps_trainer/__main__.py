import sys

from ps_trainer.cli.main import main

sys.exit(main())
