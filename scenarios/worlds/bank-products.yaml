# A retail bank's 22 products, which customers open, hold and cancel. A visit is a contact with the bank.
#
# Every number is ASSUMED. Only the kinds of products and attributes follow Santander's product recommendation
# data (Kaggle, 2016); no value was estimated from that data set.

customers: 10000
currency: EUR
spread: 0.5
tastes: 3
funnel: {browsing: 11}  # This gives about three contacts per month; few of them open a product.

# visits: the monthly rate at which a customer requests a product of the category. A request for a product that the
#   customer already holds opens nothing.
# price: the bank's revenue from one contract, recorded when the contract is opened.
categories:
  current accounts:
    visits: 0.045
    items:
      - {id: current account, price: 300, months_held: 72}
  starter accounts:
    visits: 0.003
    items:
      - {id: junior account,  price: 40, months_held: 48, weight: 1}
      - {id: student account, price: 60, months_held: 36, weight: 2}
  premium accounts:
    visits: 0.007
    items:
      - {id: particular account,      price: 350, months_held: 60, weight: 3}
      - {id: particular plus account, price: 600, months_held: 60, weight: 1}
  payments:
    visits: 0.075
    items:
      - {id: direct debit, price: 20, months_held: 12, weight: 5, tags: [everyday]}
      - {id: e-account,    price: 50, months_held: 30, weight: 1, tags: [online]}
      - {id: tax payments, price: 30, months_held: 24, weight: 1, tags: [planning]}
  salary:
    visits: 0.025
    items:
      - {id: payroll account, price: 250, months_held: 36, weight: 1}
      - {id: payroll deposit, price: 80,  months_held: 14, weight: 2}
  cards:
    visits: 0.04
    items:
      - {id: credit card,  price: 120, months_held: 12, weight: 4, tags: [everyday]}
      - {id: prepaid card, price: 15,  months_held: 9,  weight: 1, tags: [online]}
  deposits:
    visits: 0.035
    items:
      - {id: savings account,     price: 90,  months_held: 60, weight: 1, tags: [everyday]}
      - {id: short-term deposit,  price: 25,  months_held: 3,  weight: 5, tags: [online]}
      - {id: medium-term deposit, price: 70,  months_held: 12, weight: 2, tags: [planning]}
      - {id: long-term deposit,   price: 200, months_held: 36, weight: 2, tags: [planning]}
  investments:
    visits: 0.005
    items:
      - {id: funds,      price: 500, months_held: 40, weight: 1, tags: [planning]}
      - {id: securities, price: 400, months_held: 48, weight: 1, tags: [online]}
  pensions:
    visits: 0.004
    items:
      - {id: pension plan, price: 700, months_held: 96}
  loans:
    visits: 0.004
    items:
      - {id: personal loan, price: 650, months_held: 30}
  housing:
    visits: 0.002
    items:
      - {id: mortgage,     price: 6000, months_held: 180, weight: 1}
      - {id: home account, price: 150,  months_held: 60,  weight: 1}

# An attribute lists evenly spaced quantiles: the minimum, median and maximum, optionally with the quartiles.
# Age is in years, tenure in months and income in euros per year.
segments:
  students:
    weight: 22
    activity: 0.5
    leanings: {current accounts: 3, starter accounts: 40, premium accounts: 0.05, salary: 0.3, cards: 0.5,
               deposits: 0.2, investments: 0.05, pensions: 0.02, loans: 0.3, housing: 0.02}
    attributes: {age: [18, 22, 28], tenure: [0, 18, 72], income: [2000, 6000, 9000, 13000, 25000]}
  young workers:
    weight: 24
    leanings: {premium accounts: 0.3, salary: 2, cards: 1.5, deposits: 0.4, investments: 0.4, pensions: 0.4, loans: 2}
    attributes: {age: [22, 30, 40], tenure: [0, 45, 160], income: [12000, 21000, 27000, 35000, 70000]}
  families:
    weight: 30
    activity: 1.25
    leanings: {payments: 1.4, salary: 1.5, deposits: 0.7, investments: 0.6, loans: 1.6, housing: 4}
    attributes: {age: [28, 44, 62], tenure: [0, 110, 260], income: [18000, 32000, 43000, 57000, 110000]}
  affluent:
    weight: 7
    activity: 1.9
    leanings: {starter accounts: 0.2, premium accounts: 4, cards: 1.4, deposits: 2, investments: 8, pensions: 4,
               loans: 0.3, housing: 2}
    attributes: {age: [32, 52, 78], tenure: [6, 150, 300], income: [60000, 90000, 120000, 170000, 400000]}
  retired:
    weight: 17
    activity: 0.85
    leanings: {starter accounts: 0.05, premium accounts: 3, salary: 0.05, cards: 0.4, deposits: 3, investments: 1.5,
               pensions: 1.5, loans: 0.2, housing: 0.1}
    attributes: {age: [60, 71, 92], tenure: [12, 200, 360], income: [9000, 15000, 21000, 29000, 60000]}
