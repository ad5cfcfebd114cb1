FROM python:3.11-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/rowcall \
 && /opt/rowcall/bin/pip install --no-cache-dir --constraint constraints.txt ".[bigquery,clickhouse,delta,duckdb,iceberg,parquet,s3,snowflake,sql,xlsx]"

FROM python:3.11-slim
# A new named volume takes the owner of the folder that it is mounted on.
RUN useradd --uid 1000 --create-home rowcall && install -d -o rowcall -g rowcall /project /files
COPY --from=build /opt/rowcall /opt/rowcall
ENV PATH=/opt/rowcall/bin:$PATH PYTHONUNBUFFERED=1
USER 1000:1000
WORKDIR /project
CMD ["rowcall", "--help"]
