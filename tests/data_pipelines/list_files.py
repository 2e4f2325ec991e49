"""Generated inputs for the tests of lists."""


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return path


def create_files(root, *names):
    """Writes a placeholder file with distinct content for each name."""
    for name in names:
        write_file(root / name, name)
    return root


def list_names_and_labels(videos):
    return [(video.name, video.label) for video in videos]
