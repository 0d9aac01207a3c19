"""The parent process: hands a plan's trials to workers, and stores what comes back."""
