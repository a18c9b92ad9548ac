# Incomes fall by 8% over six months, remain constant for six months, and recover over one year.
#
# Source: none. Every value is assumed. The assumption `income_elasticity` determines the effect on demand.

parts:
  - {start: 0, economy: {0: 0.995, 182: 0.92, 365: 0.92, 729: 1}}
