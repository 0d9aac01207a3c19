import os
import sys

if __name__ == "__main__":
    if sys.argv[1:2] == ["watch"] and not getattr(sys.flags, "safe_path", False):
        # The working folder may hold a file that is named like a module of Python's. The program gets its own entry here.
        sys.path[0] = os.devnull
    from gpuexp.cli.main import main

    sys.exit(main())
