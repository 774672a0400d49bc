from .models.classifier import Classifier as Classifier
from .models.loading import load_model as load_model
from .models.zero_shot import zero_shot as zero_shot
from .runs.evaluation import evaluate as evaluate
from .runs.options import RunOptions as RunOptions
from .runs.report import write_report as write_report
from .runs.run import run as run
from .torchattacks import APT as APT
