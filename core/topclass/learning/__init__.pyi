from .estimators import KernelAdatron as KernelAdatron
from .estimators import MultiHyperplaneClassifier as MultiHyperplaneClassifier
from .estimators import TunedSVC as TunedSVC
from .training import LEARNERS as LEARNERS
from .training import negatives_wanted as negatives_wanted
from .training import train as train
from .training import validate_learner as validate_learner
