from oarlock.jit import to_static


def counted(function, input_spec=None):
    """Return the function under `to_static`, and a list that grows with each trace."""
    traces = []

    def counting(*args, **kwargs):
        traces.append(None)
        return function(*args, **kwargs)

    return to_static(counting, input_spec), traces
