# A star over a web server's access log, with a fact for each request. The sample log is synthetic.
# A dimension without a source takes its members from the log's own columns.
dimensions:
  date:
    calendar: {}
  time:
    clock: {}
  page:
    key: path
    levels:
      section: coalesce(nullif(regexp_extract(path, '^/([^/]+)/', 1), ''), '(top)')
      address: path
    hierarchies:
      site: [section, address]
  browser:
    key: agent
    levels:
      family: >-
        case when regexp_matches(agent, '(?i)(^|[^u]|[^c]u)bot\b|spider|crawl|http') then 'Robot'
             when agent like '%Edg%' then 'Edge'
             when regexp_matches(agent, 'Firefox|FxiOS') then 'Firefox'
             when regexp_matches(agent, 'Chrome|CriOS') then 'Chrome'
             when agent like '%Safari%' then 'Safari'
             else 'Other' end
      device: case when regexp_matches(agent, 'Mobile|Android') then 'mobile' else 'desktop' end
  origin:
    key: referrer
    levels:
      host: nullif(regexp_extract(lower(referrer), '^[\w+.-]+://(?:www\.)?(\[.*?\]|[^/:?#]+)', 1), '')
      url: referrer
    hierarchies:
      referral: [host, url]

facts:
  clicks:
    source: ../sample_data/clickstream/access.log
    on_error: quarantine
    dimensions:
      date: requested_at
      time: requested_at
      page: path
      browser: agent
      origin: referrer
    levels: [client, method, status]
    measures:
      requests: count(*)
      clients: count(distinct client)
      megabytes: {sql: sum(bytes) / 1e6, format: ",.1f"}
      errors: requests filter (where status >= 400)
      error_rate: {sql: errors / requests, format: ".1%"}
