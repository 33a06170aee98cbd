"""Run as a program by each rank: reads a JSON value, and writes every rank's to the file that it is given."""

import json
import sys
from pathlib import Path

if __name__ == "__main__":
    value = json.load(sys.stdin)
    from mpi4py import MPI

    Path(sys.argv[1]).write_text(json.dumps(MPI.COMM_WORLD.allgather(value)))
