def write_report(snapshot):
    pass
