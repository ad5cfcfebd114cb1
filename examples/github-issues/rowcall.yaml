# Issues, comments and reactions of three repositories. See docs/guides/github-issues.md.
sources:
  github:
    type: http
    url: https://api.github.com
    auth: {type: bearer, token: "${GITHUB_TOKEN}"}
    headers: {Accept: application/vnd.github+json, X-GitHub-Api-Version: 2022-11-28}
    params: {per_page: 100}
    paginate: link
    rate_limit: 10/s
    for_each:
      as: repo
      values:
        - {owner: pallets, name: itsdangerous}
        - {owner: pallets, name: markupsafe}
        - {owner: pallets-eco, name: blinker}

destinations:
  warehouse: {type: postgres, url: "${ROWCALL_LOCAL_URL}"}

defaults:
  mode: upsert
  key: [id]
  incremental: {field: updated_at, param: since}
  types: {created_at: timestamptz}

syncs:
  issues:
    source:
      use: github
      path: "/repos/{repo.owner}/{repo.name}/issues"
      # Oldest first: in order of update, an edit during the read would move other issues to pages already read.
      params: {state: all, sort: created, direction: asc}
    destination: {use: warehouse, table: issues}
    types: {updated_at: timestamptz}
    columns:
      id: id
      repo: repo.name
      number: number
      url: url
      title: title
      state: state
      author: user.login
      labels: labels[].name
      is_pull_request: "(pull_request || `null`) != `null`"
      created_at: created_at
      updated_at: updated_at

  comments:
    source:
      use: github
      path: "/repos/{repo.owner}/{repo.name}/issues/comments"
      params: {sort: created, direction: asc}
      result_cap: 30000  # GitHub ends this list there, however many comments follow.
    destination: {use: warehouse, table: comments}
    types: {updated_at: timestamptz}
    columns: &comment
      id: id
      issue_url: issue_url
      author: user.login
      body: body
      created_at: created_at
      updated_at: updated_at

  # In place of `comments`, for a repository with more than that list holds. It takes a request for every issue.
  comments_by_issue:
    source:
      use: github
      path: "/repos/{repo.owner}/{repo.name}/issues/{issue.number}/comments"
      for_each: {sync: issues, as: issue, gone_status: [404, 410]}
    destination: {use: warehouse, table: comments}
    incremental: null
    types: {updated_at: timestamptz}
    columns: *comment

  # GitHub has no list of a repository's reactions, so this takes a request for every issue.
  reactions:
    source:
      use: github
      path: "/repos/{repo.owner}/{repo.name}/issues/{issue.number}/reactions"
      for_each: {sync: issues, as: issue, gone_status: [404, 410]}
    destination: {use: warehouse, table: reactions}
    mode: replace
    incremental: null
    columns: {id: id, issue_id: issue.id, author: user.login, content: content, created_at: created_at}
