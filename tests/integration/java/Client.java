import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Instant;
import java.time.ZoneId;
import java.time.ZonedDateTime;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import net.openhft.hashing.LongHashFunction;

/** Serves the exported model of the tests' clicks: {@code java Client.java model.onnx rows.tsv}. */
public class Client {
  public static void main(String[] arguments) throws Exception {
    OrtEnvironment runtime = OrtEnvironment.getEnvironment();
    runtime.setTelemetry(false);
    try (OrtSession model = runtime.createSession(arguments[0])) {
      for (String line : Files.readAllLines(Path.of(arguments[1]))) {
        String[] fields = line.split("\t", -1);
        Arrays.setAll(fields, place -> fields[place].equals("\\N") ? null : fields[place]);
        System.out.println(predict(runtime, model, inputs(fields)));
      }
    }
  }

  /** As the model's inputs.json describes them, for one row. */
  static Map<String, Object> inputs(String[] row) {
    String site = row[0], device = row[1], price = row[4];
    ZonedDateTime at = Instant.parse(row[5]).atZone(ZoneId.of("Europe/Berlin"));
    Map<String, Object> inputs = new HashMap<>();
    inputs.put("site", new long[] {hash(site)});
    inputs.put("device", new long[] {hash(device)});
    inputs.put("item", new long[] {hash(row[2])});
    inputs.put("user", new long[] {hash(row[3])});
    inputs.put("slot", new long[] {0});
    inputs.put("price", new double[] {price == null ? Double.NaN : Double.parseDouble(price)});
    inputs.put("at.hour", new long[] {at.getHour()});
    inputs.put("at.dayofweek", new long[] {at.getDayOfWeek().ordinal()});
    inputs.put("seen", new long[][] {bag(row[6], 4)});
    inputs.put("tags", new long[][] {bag(row[7], Integer.MAX_VALUE)});
    inputs.put("site_x_device", new long[] {hash(member(site) + member(device))});
    return inputs;
  }

  static long hash(String text) {
    return text == null ? 0 : LongHashFunction.xx().hashBytes(text.getBytes(StandardCharsets.UTF_8));
  }

  static String member(String text) {
    return text == null ? "-" : text.codePointCount(0, text.length()) + ":" + text;
  }

  static long[] bag(String items, int maxLength) {
    long[] hashes = Arrays.stream(items.split("\\|")).mapToLong(x -> x.isEmpty() ? 0 : hash(x)).toArray();
    return Arrays.copyOfRange(hashes, Math.max(hashes.length - maxLength, 0), hashes.length);
  }

  static float predict(OrtEnvironment runtime, OrtSession model, Map<String, Object> arrays) throws OrtException {
    Map<String, OnnxTensor> tensors = new HashMap<>();
    for (Map.Entry<String, Object> input : arrays.entrySet()) {
      tensors.put(input.getKey(), OnnxTensor.createTensor(runtime, input.getValue()));
    }
    try (OrtSession.Result result = model.run(tensors)) {
      return ((float[][]) result.get("prediction").orElseThrow().getValue())[0][0];
    } finally {
      tensors.values().forEach(OnnxTensor::close);
    }
  }
}
