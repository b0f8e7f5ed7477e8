"""Model families. Each is a `Family`: the parts of the transformer that it uses, and how transformers stores it.

To add one, describe it in a file here, list it below, and give it a random model in tests/family_models.py.
"""

from nmt.models.families.bart import BART, MBART
from nmt.models.families.m2m_100 import M2M_100
from nmt.models.families.marian import MARIAN
from nmt.models.families.pegasus import PEGASUS
from nmt.models.families.t5 import MT5, T5

FAMILIES = {family.model_type: family for family in (BART, MBART, M2M_100, MARIAN, PEGASUS, T5, MT5)}
