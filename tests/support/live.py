"""For tests of `%%submit --live`."""

LIVE = "%%submit --live\n"


def stop_at(kernel, *texts):
    """For `on_message`: presses stop once for each text, when it has been shown."""
    left = list(texts)

    def press(ran):
        if left and left[0] in ran.stdout + ran.said:
            left.pop(0)
            kernel.interrupt()

    return press
