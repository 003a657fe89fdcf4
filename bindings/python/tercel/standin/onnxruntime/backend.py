from tercel.backend import *
