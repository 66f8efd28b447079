# TPC-H as one cube of order lines. Write the data first, and name its folder:
#   tpchgen-cli parquet -s 1 --output-dir tpch && export TPCH_DIR=$PWD/tpch
dimensions:
  date:
    calendar: {}
  customer:
    source: ${TPCH_DIR}/customer.parquet
    key: c_custkey
    joins:
      nation:
        source: ${TPCH_DIR}/nation.parquet
        key: n_nationkey
        via: c_nationkey
      region:
        source: ${TPCH_DIR}/region.parquet
        key: r_regionkey
        via: n_regionkey
    levels:
      region: r_name
      nation: {column: n_name, unique: true}
      name: {column: c_name, unique: true}
      segment: c_mktsegment
    hierarchies: {geography: [region, nation, name]}
  supplier:
    source: ${TPCH_DIR}/supplier.parquet
    key: s_suppkey
    joins:
      nation:
        source: ${TPCH_DIR}/nation.parquet
        key: n_nationkey
        via: s_nationkey
      region:
        source: ${TPCH_DIR}/region.parquet
        key: r_regionkey
        via: n_regionkey
    levels:
      region: r_name
      nation: {column: n_name, unique: true}
      name: {column: s_name, unique: true}
    hierarchies: {geography: [region, nation, name]}
  part:
    source: ${TPCH_DIR}/part.parquet
    key: p_partkey
    levels:
      maker: p_mfgr
      brand: p_brand
      type: p_type
      container: p_container
    hierarchies: {brand: [maker, brand]}

facts:
  lineitem:
    source: ${TPCH_DIR}/lineitem.parquet
    joins:                                     # a line takes its date and customer from its order
      orders:
        source: ${TPCH_DIR}/orders.parquet
        key: o_orderkey
        via: l_orderkey
    dimensions:
      date: o_orderdate
      ship_date: {dimension: date, via: l_shipdate}
      customer: o_custkey
      supplier: l_suppkey
      part: l_partkey
    levels:
      return_flag: l_returnflag
      status: l_linestatus
      ship_mode: l_shipmode
      priority: o_orderpriority
    measures:
      quantity: sum(l_quantity)
      revenue: sum(l_extendedprice * (1 - l_discount))
      lines: count(*)
      average_discount: avg(l_discount)
      unit_price: revenue / quantity
      customers: count(distinct o_custkey)
