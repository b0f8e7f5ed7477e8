"""Python imports this as it starts. It would only print an error, and the GPU tests would then be skipped."""

import os
import traceback

try:
    from tests.fakecuda.install import install

    install()
except Exception:
    traceback.print_exc()
    os._exit(1)
