import signal
import sys


def run() -> int:
    try:
        from ps_trainer.cli.main import main  # here, so that Ctrl-C during the import is quiet too

        return main()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


if __name__ == "__main__":
    sys.exit(run())
