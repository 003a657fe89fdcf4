from tercel import *
from tercel.errors import *

Session = InferenceSession
