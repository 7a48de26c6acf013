# The image of `scripts/package --image`, for a host that has a container engine but no Debian:
#
#   docker build -f Containerfile -t rowcall .

FROM debian:12 AS build
WORKDIR /source
COPY . .
RUN archive=$(scripts/package --image) && mkdir /layout && tar -xf "$archive" -C /layout && \
    umoci raw unpack --image "/layout:$(umoci list --layout /layout)" /image

FROM scratch
COPY --from=build /image/ /
USER 65532:65532
ENV PATH=/usr/local/bin:/usr/bin:/bin ROWCALL_CONTAINER=1
ENTRYPOINT ["rowcall"]
CMD ["run"]
