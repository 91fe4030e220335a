# The first rule that holds decides. An edit applies from the next decision, with no restart.
version: 1
rules:
  - name: objection
    when: any(finding.verdict == "fail" for finding in findings)
    goto: reject
    reason: a check failed
  - name: proof
    when: application.amount > 20000 and not application.income_verified
    goto: ask_for_proof
    reason: a loan of this size needs verified income
  - otherwise: approve
    reason: every check passed
