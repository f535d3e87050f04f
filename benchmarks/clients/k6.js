// The same four calls for k6. With READ=selector it picks out the field; otherwise it decodes the whole reply.
import http from 'k6/http';
import { check } from 'k6';

export const options = {
  scenarios: {
    load: {
      executor: 'constant-arrival-rate',
      rate: Number(__ENV.RATE),
      duration: `${__ENV.SECONDS}s`,
      preAllocatedVUs: 50,
    },
  },
  thresholds: { checks: ['rate==1'] },
};

const ROOT = `${__ENV.URL}/apis/v2beta1`;
const ID = 'c1572a31-2155-4bad-8345-9e268dcb6d45';
const PACKAGE = open(__ENV.PACKAGE, 'b');
const NEW_RUN = {
  display_name: 'run',
  experiment_id: ID,
  pipeline_version_reference: { pipeline_id: ID, pipeline_version_id: ID },
};

const [send, selector, field] = {
  get: [() => http.get(`${ROOT}/runs/${ID}`), 'run_id', (body) => body.run_id],
  list: [
    () => http.get(`${ROOT}/runs?page_size=20&sort_by=created_at%20desc`),
    'runs.19.run_id',
    (body) => body.runs[19].run_id,
  ],
  create: [
    () => http.post(`${ROOT}/runs`, JSON.stringify(NEW_RUN), { headers: { 'Content-Type': 'application/json' } }),
    'run_id',
    (body) => body.run_id,
  ],
  upload: [
    () =>
      http.post(`${ROOT}/pipelines/upload_version?pipelineid=${ID}&name=version`, {
        uploadfile: http.file(PACKAGE, 'pipeline.yaml'),
      }),
    'pipeline_version_id',
    (body) => body.pipeline_version_id,
  ],
}[__ENV.CALL];

const read = __ENV.READ === 'selector' ? (reply) => reply.json(selector) : (reply) => field(reply.json());
const checks = { 'has its ID': (reply) => reply.status === 200 && Boolean(read(reply)) };

export default function () {
  check(send(), checks);
}
