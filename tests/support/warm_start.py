"""Does once, in the process that `crashes` forks its children from, what each would do first."""

import gc

import scipy.stats  # noqa: F401
import transformers.models.llama.modeling_llama  # noqa: F401

import psc_capture.backends.nnsight_model  # noqa: F401
import psc_eval.pipeline  # noqa: F401
from psc_core.io.provenance import package_versions
from psc_core.text import languages

package_versions()
languages._identifier()
gc.freeze()  # Each load of a model runs the collector, which would copy every page of a child.
