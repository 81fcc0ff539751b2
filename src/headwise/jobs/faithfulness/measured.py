LABEL_FREE: dict = {}
