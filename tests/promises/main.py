"""Tests both promises against the real release 1.0. Arguments go to pytest.

Its programs run on today's library, and today's library opens whatever it stored.
`make check-promises` runs this.
"""

import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent))

if __name__ == "__main__":
    import pytest
    import release
    import skips

    release.build()
    sys.exit(pytest.main(["-q", "--tb=short", str(HERE), *sys.argv[1:]], plugins=[skips]))
