import math
import platform

import pytest
import torch

from nmt.devices import keep_freed_memory, memory_in_use, release_freed_memory


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="a setting of glibc")
def test_freed_memory_is_kept_until_the_process_grows_too_large():
    keep_freed_memory()
    torch.ones(2**26)
    release_freed_memory(above=math.inf)
    kept = memory_in_use()
    release_freed_memory(above=kept // 2)
    assert memory_in_use() < kept - 2**27
