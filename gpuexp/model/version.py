"""The release, and the stored format that it writes."""

VERSION = "0.3.0"
# Rises by one in each release that changes what is stored. store/upgrade.py reads the earlier ones.
FORMAT_VERSION = 3
