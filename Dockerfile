# One image for the server and the workers. PyTorch's Linux wheels bring CUDA, so it serves GPUs too.
FROM python:3.15-slim
ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1

# The dependencies take gigabytes, so they get a layer that source changes do not invalidate.
COPY pyproject.toml /source/
RUN python -c "import tomllib; print(*tomllib.load(open('/source/pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
    > /source/requirements.txt && pip install --requirement /source/requirements.txt
COPY . /source/
RUN pip install --no-deps /source && rm -r /source

# A home directory that several machines share needs the same user ID on all of them.
ARG UID=1000
RUN useradd --create-home --uid "$UID" layerspectra && install -d -o layerspectra -m 700 /data
USER layerspectra
WORKDIR /home/layerspectra
# Pretrained weights are downloaded to the cache, and so outlive the container.
ENV LAYERSPECTRA_HOME=/data XDG_CACHE_HOME=/data/cache
VOLUME /data
EXPOSE 8050
CMD ["layerspectra", "up", "--host", "0.0.0.0"]
