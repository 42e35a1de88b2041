"""QEP's training and choice of actions as kernels. Their twin is ``sb3_ext.qep.learner``."""
