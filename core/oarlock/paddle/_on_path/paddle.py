"""What `import paddle` finds in a process that `multiprocessing` spawns.

Such a process gets its parent's `sys.path`, but none of its modules.
"""

import sys

from oarlock.paddle import install

del sys.modules[__name__]
install()
