from tests.support.golden import golden


def golden_findings(name, findings, *, evidence=True):
    """One file with the words of each of the findings, which are given by what they are a case of."""
    lines = []
    for case, finding in findings.items():
        lines += [f"# {case}", finding.headline, *(f"  {line}" for line in finding.evidence if evidence)]
        lines += [f"  Next: {finding.advice}", ""] if finding.advice else [""]
    golden(f"questions/{name}.txt", "\n".join(lines))
