"""Everything that numba compiles.

`schedule`, `replay` and `td` are DQN's rules, which the compiled and the torch network share. The compile cache is
keyed on this folder's files, so compiled code must import no constant or function from outside it.
"""
