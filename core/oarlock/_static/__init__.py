"""Static programs.

A program is a list of calls of the same functions that run eagerly, and running it makes those
calls. So the two modes share every rule, gradients included.
"""

from oarlock._static import variable

variable.add_members()
