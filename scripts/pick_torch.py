"""Prints the torch that `make run` is to install, and says why on standard error. Needs nothing installed."""

import sys
import warnings

from gpuexp.system import builds, driver


def working_torch(found: driver.Survey) -> str | None:
    """The installed torch's version, unless it cannot use the cards."""
    warnings.simplefilter("ignore")
    try:
        import torch
    except (ImportError, OSError):
        return None
    lacks_code = any(builds.build_lacks(card, torch.cuda.get_arch_list()) for card in found.cards)
    return None if found.cards and (lacks_code or not torch.cuda.is_available()) else torch.__version__


def main() -> None:
    found = driver.survey()
    if version := working_torch(found):
        print(f"Keeping torch {version}, which works here.", file=sys.stderr)
        print("torch")
        return
    build = builds.fitting(found.cards, found.cuda_version)
    if build is None:
        sys.exit(f"No build of torch fits {found.text}. Upgrade the driver, or name one: make run TORCH=...")
    why = f"for {found.text}" if found.cards else f"since {found.problem or 'no NVIDIA card was found'}"
    print(f"Installing {build.text}, {why}.", file=sys.stderr)
    if not build.is_on_pypi:
        print(f"If pip cannot find it, activate the environment and run: {build.command}", file=sys.stderr)
    print(build.requirement if found.cards else f"torch=={build.version}")


if __name__ == "__main__":
    main()
