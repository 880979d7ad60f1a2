"""The plug-in for vLLM. Only `layers` and `custom_op` import vLLM when they are imported."""

from gdnkit._vllm import support


def install() -> None:
    """Has vLLM build gdnkit's layers in place of its own, if it is a vLLM that they know."""
    import vllm
    from vllm.platforms import current_platform

    support.chosen_precision()  # a bad setting ends the program before a model is loaded
    support.wants_int16_states()
    if reason := support.engine_obstacle(vllm.__version__, current_platform):
        support.tell_kept(reason)
        return
    from gdnkit._vllm import layers

    layers.register()
