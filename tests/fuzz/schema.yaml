# A small schema with most of the keys that there are.
dimensions:
  date: {calendar: {fiscal_year_start: 4, week_start: sunday, zone: UTC}}
  time: {clock: {}}
  item:
    source: {path: items.csv, encoding: utf-8}
    key: item
    columns: {price: "decimal(10,2)"}
    joins: {kind: {source: kinds.csv, key: kind, via: kind}}
    levels:
      name: {column: name, key: item, sort: price, unique: true}
      band: {column: price, bands: {cheap: 0, dear: 2}}
    hierarchies: {category: {levels: [family, name], ragged: true}}
  clerk: {source: clerks.csv, key: clerk, parent: boss, levels: [clerk]}
  shop: {levels: {name: shop}}
facts:
  sales:
    source: [sales.csv]
    key: id
    dimensions:
      date: at
      time: at
      item: item
      shop: shop
      clerk: clerk
      helper: {dimension: clerk, via: id, bridge: {source: helpers.csv, key: id, member: clerk, weight: part}}
    levels: {size: {column: units, bands: {equal_width: 2}}}
    partition: date.month
    materialize: {strategy: partial, budget: 50%, by: [date.year], measures: [revenue]}
    measures:
      revenue: {sql: sum(units * item.price), format: "$,.2f", description: Before tax}
      growth: growth(revenue, year)
  budget:
    source: {sql: "SELECT min(sales.at) AS month, 5 AS target FROM sales"}
    dimensions: {date: {via: month, level: month}}
    measures: {target: {sql: sum(target), ignore: [sales.size]}, gap: sales.revenue - target}
