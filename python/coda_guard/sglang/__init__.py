"""The SGLang plug-in. SGLang finds `register` through the entry point `sglang.srt.plugins`.

A request whose `custom_params` hold an order from `coda serve` is guarded while it is denoised.
Its draft comes back under `coda` in `meta_info`, which is also the only proof that the plug-in
ran. Any other request is left alone.
"""

import logging
from typing import Any

from coda_guard._host import Host, UnsupportedHostError

# The key of an order in `custom_params`, and of its report in `meta_info`.
KEY = "coda"

_log = logging.getLogger(__name__)


def register() -> None:
    """Puts guarded subclasses in place of SGLang's diffusion algorithms."""
    from sglang.version import __version__

    try:
        host = Host("SGLang", __version__, major=1, tested="1.0.1")
        try:
            from coda_guard.sglang._algorithms import install

            install(host)
        except ImportError as error:
            raise host.refusal(str(error)) from error
    except UnsupportedHostError as refusal:
        # SGLang only logs this, so each request that wants the guard is told as well.
        _refuse_orders(str(refusal))
        raise
    _log.info("coda-guard steers the requests that carry its orders")


def order_of(request: Any) -> Any:
    return (request.sampling_params.custom_params or {}).get(KEY)


def _refuse_orders(reason: str) -> None:
    from sglang.srt.dllm.config import DllmConfig

    validate = DllmConfig.validate_request

    def refuse(config: Any, request: Any) -> Any:
        return validate(config, request) if order_of(request) is None else reason

    DllmConfig.validate_request = refuse
