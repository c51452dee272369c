"""Frozen settings. Nothing here imports NumPy, so that the command line's help is quick."""

from reverie.settings.acting import ActorCriticSettings as ActorCriticSettings
from reverie.settings.acting import PlannerSettings as PlannerSettings
from reverie.settings.agents import TrialSettings as TrialSettings
from reverie.settings.agents import View as View
from reverie.settings.declaring import Keywords as Keywords
from reverie.settings.env import EnvSettings as EnvSettings
from reverie.settings.env import RunSettings as RunSettings
from reverie.settings.groups import Settings as Settings
from reverie.settings.learning import DataSettings as DataSettings
from reverie.settings.learning import LearningSettings as LearningSettings
from reverie.settings.model import LossSettings as LossSettings
from reverie.settings.model import ModelSettings as ModelSettings
from reverie.settings.model import TextSettings as TextSettings
from reverie.settings.uncertainty import LastLayerMethod as LastLayerMethod
from reverie.settings.uncertainty import UncertaintySettings as UncertaintySettings
