# The public names. Type checkers read this file, and so does __init__.py.

from . import classical as classical
from . import errors as errors
from . import logic as logic
from . import metrics as metrics
from . import plots as plots
from . import ranking as ranking
from .decision.cells import Cells as Cells
from .decision.model_file import read_model as read_model
from .decision.problem import DecisionProblem as DecisionProblem
from .decision.rule import DecisionRule as DecisionRule
from .decision.solution import Solution as Solution
from .errors import CpmlcError as CpmlcError
from .errors import CpmlcWarning as CpmlcWarning
from .errors import InfeasibleError as InfeasibleError
from .errors import InputError as InputError
from .errors import LimitError as LimitError
from .errors import NoRuleFoundError as NoRuleFoundError
from .errors import ParseError as ParseError
from .errors import SolverError as SolverError
from .estimators.constrained import ConstrainedClassifier as ConstrainedClassifier
from .estimators.label_ranking import CalibratedLabelRanking as CalibratedLabelRanking
from .estimators.repaired import RepairedClassifier as RepairedClassifier
from .files.datasets import read_dataset as read_dataset
from .logic.checking import check_rules as check_rules
from .logic.mining import mine as mine
from .logic.rules import RuleSet as RuleSet
from .multilabel.problem import MultilabelProblem as MultilabelProblem
from .multilabel.rule import MultilabelRule as MultilabelRule
from .probability.model import LabelModel as LabelModel
from .ranking.preferences import Preferences as Preferences
from .ranking.rankings import Rankings as Rankings
from .repairing.annotations import check_labels as check_labels
from .repairing.isotonic import consistent_scores as consistent_scores
from .repairing.repair import repair as repair
from .repairing.repairer import Repairer as Repairer
from .repairing.soft import SoftRules as SoftRules
from .repairing.verification import verify as verify

__version__: str
