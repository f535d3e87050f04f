"""How much can it take, and what fails first?"""

from kfp_users.questions import Question
from kfp_users.questions.capacity.search import CapacitySearch
from kfp_users.questions.capacity.stages import CapacityStages
from kfp_users.scenario.model import Scenario


def _question(scenario: Scenario) -> Question:
    return CapacitySearch(scenario) if scenario.searches else CapacityStages(scenario)


QUESTION = _question
