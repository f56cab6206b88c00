"""The `multiverse-jax` program, which Ctrl-C can stop quietly while its commands load."""

import sys


def main() -> int:
    try:
        from multiverse_jax.cli.main import main as run_command

        return run_command()
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        return 130


if __name__ == "__main__":
    sys.exit(main())
